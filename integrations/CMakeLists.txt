add_library(smelt_integrations STATIC common/text_options.cpp)
target_include_directories(smelt_integrations PUBLIC .)
target_link_libraries(smelt_integrations PUBLIC smelt_tools)

# The libraries start threads that outlast them, so they are never unloaded.
function(smelt_export_only target list)
  target_link_options(${target} PRIVATE LINKER:--version-script=${list} LINKER:-z,nodelete)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${list})
endfunction()

add_subdirectory(c)
add_subdirectory(onnxruntime)
