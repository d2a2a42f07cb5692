smelt_add_sources(smelt *.cpp)
