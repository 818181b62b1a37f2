include(../support/DeviceTests.cmake)
nonic_device_tests(THREADS threads_test)
