nonic_layer(verbs USES base)
