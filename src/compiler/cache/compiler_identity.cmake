# Writes OUTPUT, a source file that names this build of the library: a hash of TOOLCHAIN and of the files in SOURCE_LIST.
file(STRINGS ${SOURCE_LIST} sources ENCODING UTF-8)
set(hashes "${TOOLCHAIN}")
foreach(source ${sources})
  file(SHA1 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 identity "${hashes}")
file(WRITE ${OUTPUT} "#include <string_view>
namespace smelt::compiler {
std::string_view compiler_identity() { return \"${identity}\"; }
}\n")
