//! Tests that need an RDMA device. A real project would take these declarations from a crate.

use std::ffi::{c_char, c_int, c_void, CStr};
use std::io::{Error, ErrorKind};
use std::ptr::null_mut;

type Handle = *mut c_void;

const LOCAL_WRITE: c_int = 1;
const REMOTE_WRITE: c_int = 2;

#[link(name = "ibverbs")]
extern "C" {
    fn ibv_get_device_list(count: *mut c_int) -> *mut Handle;
    fn ibv_free_device_list(list: *mut Handle);
    fn ibv_get_device_name(device: Handle) -> *const c_char;
    fn ibv_open_device(device: Handle) -> Handle;
    fn ibv_close_device(context: Handle) -> c_int;
    fn ibv_alloc_pd(context: Handle) -> Handle;
    fn ibv_dealloc_pd(pd: Handle) -> c_int;
    fn ibv_reg_mr(pd: Handle, address: *mut u8, length: usize, access: c_int) -> Handle;
    fn ibv_dereg_mr(mr: Handle) -> c_int;
}

/// A protection domain on the first device.
struct Domain {
    device_name: String,
    context: Handle,
    pd: Handle,
}

impl Domain {
    fn open() -> Self {
        // SAFETY: each pointer is checked before use, and the list is freed last.
        unsafe {
            let list = ibv_get_device_list(null_mut());
            assert!(!list.is_null() && !(*list).is_null(), "no RDMA device");
            let name = CStr::from_ptr(ibv_get_device_name(*list));
            let device_name = name.to_string_lossy().into_owned();
            let context = ibv_open_device(*list);
            ibv_free_device_list(list);
            assert!(!context.is_null(), "{}", Error::last_os_error());
            let pd = ibv_alloc_pd(context);
            assert!(!pd.is_null(), "{}", Error::last_os_error());
            Domain {
                device_name,
                context,
                pd,
            }
        }
    }

    fn try_to_register(&self, buffer: &mut [u8], access: c_int) -> Result<(), ErrorKind> {
        // SAFETY: the region ends before the borrow of its buffer does.
        unsafe {
            let mr = ibv_reg_mr(self.pd, buffer.as_mut_ptr(), buffer.len(), access);
            if mr.is_null() {
                return Err(Error::last_os_error().kind());
            }
            assert_eq!(ibv_dereg_mr(mr), 0);
        }
        Ok(())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: both come from `open`, and no region is left.
        unsafe {
            ibv_dealloc_pd(self.pd);
            ibv_close_device(self.context);
        }
    }
}

#[test]
fn there_is_a_device() {
    assert_eq!(Domain::open().device_name, "nonic0");
}

#[test]
fn remote_write_needs_local_write() {
    let domain = Domain::open();
    let mut buffer = vec![0; 4096];
    let mut register = |access| domain.try_to_register(&mut buffer, access);
    assert_eq!(register(LOCAL_WRITE | REMOTE_WRITE), Ok(()));
    assert_eq!(register(REMOTE_WRITE), Err(ErrorKind::InvalidInput));
}
