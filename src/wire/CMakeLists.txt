nonic_layer(wire USES bulk core net roce)
