include(../support/DeviceTests.cmake)
nonic_device_tests(WIRE LIBRARIES test_process THREADS threads_test)
