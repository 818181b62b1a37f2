nonic_layer(cm USES base)
