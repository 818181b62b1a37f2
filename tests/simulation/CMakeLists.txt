# The engine's unit tests use the model device too.
add_library(nonic_roce_model STATIC node.c)
target_link_libraries(nonic_roce_model PUBLIC nonic_roce)

add_executable(roce_simulation main.c link.c schedule.c workload.c)
target_link_libraries(roce_simulation PRIVATE nonic_roce_model nonic_base)
add_test(NAME simulation COMMAND roce_simulation --count 10000 --seed 1)
set_tests_properties(simulation PROPERTIES TIMEOUT 120 LABELS unit)
