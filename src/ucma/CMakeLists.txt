nonic_layer(ucma USES cm fabric base)
