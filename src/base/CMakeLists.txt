smelt_layer_links(OpenMP::OpenMP_CXX)
