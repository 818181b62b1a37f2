nonic_layer(bulk USES roce base)
