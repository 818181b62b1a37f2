nonic_unit_tests(base)
set_property(TEST base/service_test base/gid_table_test APPEND PROPERTY LABELS threads)
add_dependencies(thread_tests base_gid_table_test base_service_test)
