# The library is made of layers, one for each folder of src/. A layer sees the headers of those that it names, and of
# theirs, and no others, so an include that points upward does not compile.
add_library(smelt STATIC)
add_library(smelt::smelt ALIAS smelt)
target_include_directories(smelt PUBLIC include)
target_compile_features(smelt PUBLIC cxx_std_20)
target_link_libraries(smelt PRIVATE fmt::fmt Threads::Threads)

function(smelt_add_sources target)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
endfunction()

# For the CMakeLists.txt of a layer, whose target is ${layer}.
function(smelt_layer_links)
  target_link_libraries(${layer} PRIVATE ${ARGN})
  foreach(library ${ARGN})
    target_link_libraries(smelt INTERFACE $<LINK_ONLY:${library}>)
  endforeach()
endfunction()

# smelt_layer(FOLDER LOWER_FOLDER...) makes the target smelt_FOLDER from the folder's sources.
function(smelt_layer folder)
  string(MAKE_C_IDENTIFIER smelt_${folder} layer)
  set(source ${PROJECT_SOURCE_DIR}/src/${folder})
  # The layer's include path holds nothing but links to its own headers.
  set(view ${PROJECT_BINARY_DIR}/layers/${layer}/src)
  if(folder STREQUAL backends) # the back ends in it are layers of their own
    file(GLOB sources CONFIGURE_DEPENDS ${source}/*.cpp)
    file(GLOB shown CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${source}/*.hpp)
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${source}/*.cpp)
    set(shown ${folder})
  endif()
  foreach(name ${shown})
    cmake_path(GET name PARENT_PATH parent)
    file(MAKE_DIRECTORY ${view}/${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${name} ${view}/${name} SYMBOLIC)
  endforeach()

  add_library(${layer}_headers INTERFACE)
  target_include_directories(${layer}_headers INTERFACE ${PROJECT_SOURCE_DIR}/include ${view})
  foreach(lower ${ARGN})
    string(MAKE_C_IDENTIFIER smelt_${lower}_headers lower)
    target_link_libraries(${layer}_headers INTERFACE ${lower})
  endforeach()
  add_library(${layer} OBJECT ${sources})
  target_link_libraries(${layer} PRIVATE ${layer}_headers fmt::fmt)
  target_sources(smelt PRIVATE $<TARGET_OBJECTS:${layer}>)
  set_property(GLOBAL APPEND PROPERTY smelt_layers ${layer})
  if(EXISTS ${source}/CMakeLists.txt)
    add_subdirectory(${source})
  endif()
endfunction()
