nonic_layer(net USES roce fabric base)
