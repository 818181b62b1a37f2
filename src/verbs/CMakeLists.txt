nonic_layer(verbs USES base core local wire)
