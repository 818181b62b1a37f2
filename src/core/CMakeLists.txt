nonic_layer(core USES base memory shm roce)
