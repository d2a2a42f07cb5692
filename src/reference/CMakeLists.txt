find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
set_source_files_properties(host/images.cpp TARGET_DIRECTORY ${layer} PROPERTIES COMPILE_OPTIONS -isystem${STB_INCLUDE_DIR})
