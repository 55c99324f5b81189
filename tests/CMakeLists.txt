find_package(doctest REQUIRED)

add_library(doctest_main OBJECT main.cpp)
target_link_libraries(doctest_main PUBLIC doctest::doctest)
target_compile_definitions(doctest_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(doctest_main PUBLIC -O0)

# One program for each folder of unit tests: tests/config/*.cpp become test_config.
foreach(area base checkpoint comm config convert data embedding engine eval export formats kernels nn optim plan)
  file(GLOB sources CONFIGURE_DEPENDS ${area}/*.cpp)
  if(sources)
    add_executable(test_${area} ${sources})
    target_link_libraries(test_${area} PRIVATE doctest_main embtrain_lib embtrain_gpu)
    add_test(NAME ${area} COMMAND test_${area} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endforeach()

# On a GPU its arrays have tens of millions of elements.
set_source_files_properties(kernels/production.cpp PROPERTIES COMPILE_OPTIONS -O2)

# Again as on lesser processors, which run other vector code and other matrix products.
foreach(level avx2 baseline)
  add_test(NAME kernels_${level} COMMAND test_kernels)
  set_tests_properties(kernels_${level} PROPERTIES ENVIRONMENT EMBTRAIN_TEST_DEVICE=cpu-${level})
endforeach()

add_library(test_loss MODULE reference/plugin.c)
target_link_libraries(test_loss PRIVATE embtrain_options m)

if(EMBTRAIN_EMULATOR AND (EMBTRAIN_CUDA OR NOT EMBTRAIN_EMULATOR STREQUAL AUTO))
  add_subdirectory(emulator)
endif()

# Preloaded by the tests that kill the program or fill its disk. It is not sanitized, as mpirun loads it too.
add_library(io_faults MODULE faults/io_faults.cpp)
target_link_libraries(io_faults PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(fuzz)
