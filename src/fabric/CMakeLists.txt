nonic_layer(fabric USES base)
target_link_libraries(nonic_fabric PUBLIC ${CMAKE_DL_LIBS})
