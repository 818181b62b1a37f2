nonic_layer(core USES diag net base memory shm roce)
file(GLOB explain CONFIGURE_DEPENDS explain/*.c)
target_sources(nonic_core PRIVATE ${explain})
