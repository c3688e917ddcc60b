# Only NCCL's header is needed to build. Its library is loaded when a GPU worker starts.
set(SHOAL_HAS_NCCL OFF)
if(SHOAL_HAS_CUDA)
  find_path(SHOAL_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(SHOAL_NCCL_INCLUDE_DIR)
    set(SHOAL_HAS_NCCL ON)
  elseif(SHOAL_CUDA_TARGETS STREQUAL "all")
    message(FATAL_ERROR "A package needs nccl.h. Set SHOAL_NCCL_INCLUDE_DIR.")
  else()
    message(WARNING "Building without NCCL, as nccl.h was not found. GPUs will need --link no-nccl.")
  endif()
endif()
set(SHOAL_HAS_NCCL ${SHOAL_HAS_NCCL} CACHE INTERNAL "")

# Built in any case, so that it is known to compile.
add_library(shoal_no_nccl STATIC absent.cc)
target_link_libraries(shoal_no_nccl PUBLIC shoal_common)

if(SHOAL_HAS_NCCL)
  add_library(shoal_nccl STATIC
    call_thread.cc communicator.cc library.cc nccl_links.cc payload_buffers.cc)
  target_include_directories(shoal_nccl SYSTEM PRIVATE ${SHOAL_NCCL_INCLUDE_DIR})
  target_link_libraries(shoal_nccl PRIVATE shoal_cuda_runtime ${CMAKE_DL_LIBS})
  target_link_libraries(shoal_nccl PUBLIC shoal_model)
else()
  add_library(shoal_nccl ALIAS shoal_no_nccl)
endif()
