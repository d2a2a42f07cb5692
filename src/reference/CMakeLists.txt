find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
set_source_files_properties(host_calls_images.cpp TARGET_DIRECTORY smelt PROPERTIES COMPILE_OPTIONS
                                                                                    -isystem${STB_INCLUDE_DIR})

smelt_add_sources(smelt *.cpp)
