nonic_layer(diag USES base fabric roce)
