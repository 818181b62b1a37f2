nonic_layer(local USES core roce)
