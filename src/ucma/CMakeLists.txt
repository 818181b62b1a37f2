nonic_layer(ucma USES cm net fabric base)
