add_compile_definitions(CAPTURES="${PROJECT_SOURCE_DIR}/tests/data")
nonic_unit_tests(rds)
