find_package(hwy REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_path(KISSFFT_INCLUDE_DIR kissfft/kissfft.hh REQUIRED)
target_include_directories(${layer} SYSTEM PRIVATE ${KISSFFT_INCLUDE_DIR})

# Each Highway target is one more pass of the compiler, and the kernels need vectors of a fixed size, which SVE lacks.
target_compile_definitions(${layer} PRIVATE "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
# Nothing reads errno or the floating-point flags, and keeping them would keep loops from being vectorised.
target_compile_options(${layer} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
# C's product of complex numbers is a call that looks for infinities.
set_source_files_properties(fourier.cpp TARGET_DIRECTORY ${layer} PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>)
# Only this pass lets the steps of independent vectors alternate, and GCC leaves it off for x86. It slows the products.
set_source_files_properties(simd/finish.cpp simd/quantized.cpp simd/simd.cpp TARGET_DIRECTORY ${layer}
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
# A fused multiply-add would round otherwise than the model's own operations do.
set_property(SOURCE simd/quantized.cpp simd/rotation.cpp TARGET_DIRECTORY ${layer} APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(${layer} PRIVATE Eigen3::Eigen)
smelt_layer_links(hwy::hwy)
