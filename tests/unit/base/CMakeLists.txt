nonic_unit_tests(base)
set_property(TEST base/service_test base/gid_table_test APPEND PROPERTY LABELS threads)
