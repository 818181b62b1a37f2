# libdeflate is linked statically and hidden: the library loads nothing new into a program, and a
# program's own libdeflate neither sees nor replaces ours.
find_library(DEFLATE_ARCHIVE libdeflate.a REQUIRED)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)

nonic_layer(roce)
target_include_directories(nonic_roce SYSTEM PRIVATE ${DEFLATE_INCLUDE_DIR})
target_link_libraries(nonic_roce PRIVATE ${DEFLATE_ARCHIVE})
target_link_options(nonic_roce INTERFACE LINKER:--exclude-libs,libdeflate.a)
