nonic_layer(core USES net base memory shm roce)
