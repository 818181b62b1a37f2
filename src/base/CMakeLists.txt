nonic_layer(base)
