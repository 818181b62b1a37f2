nonic_layer(shm USES base fabric)
