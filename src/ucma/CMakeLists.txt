nonic_layer(ucma USES diag cm net fabric base)
