nonic_layer(wire USES core net roce)
