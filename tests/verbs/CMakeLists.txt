include(../support/DeviceTests.cmake)
nonic_device_tests(WIRE THREADS threads_test)
