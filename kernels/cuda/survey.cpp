#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/on_demand.h"

namespace embtrain {
namespace {

constexpr int kOldestGeneration = 8;  // A100

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string why_none(cudaError_t status) {
  if (status == cudaErrorNoDevice) return "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES";
  if (status != cudaErrorInsufficientDriver) {
    return std::string("CUDA could not start: ") + cudaGetErrorString(status);
  }
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  return "the NVIDIA driver supports CUDA " + version_text(driver) + ", but this build needs " +
         version_text(CUDART_VERSION);
}

cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device), "describing a GPU");
  return properties;
}

}  // namespace

GpuSurvey survey_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    cudaGetLastError();
    return {0, why_none(status == cudaSuccess ? cudaErrorNoDevice : status)};
  }
  for (int device = 0; device < count; ++device) {
    const cudaDeviceProp properties = properties_of(device);
    if (properties.major >= kOldestGeneration) continue;
    return {0, "GPU " + std::to_string(device) + " (" + properties.name +
                   ") is older than compute capability 8.0; hide it with CUDA_VISIBLE_DEVICES"};
  }
  return {count, ""};
}

// Asking for the free memory opens the device and makes it the current one, so a rank describes only its own.
GpuInfo describe_gpu(int device) {
  const cudaDeviceProp properties = properties_of(device);
  GpuInfo info{.name = properties.name};
  for (const unsigned char byte : properties.uuid.bytes) {
    info.uuid += "0123456789abcdef"[byte >> 4];
    info.uuid += "0123456789abcdef"[byte & 15];
  }
  size_t free_bytes = 0, total_bytes = 0;
  cuda::check(cudaSetDevice(device), "opening the GPU");
  cuda::check(cudaMemGetInfo(&free_bytes, &total_bytes), "asking for the GPU's memory");
  info.free_bytes = static_cast<int64_t>(free_bytes);
  info.total_bytes = static_cast<int64_t>(total_bytes);
  return info;
}

// A host without cuBLASLt can still train on its CPUs, so that is said and not thrown.
std::string cuda_backend_version() {
  const std::string cuda = "CUDA " + version_text(CUDART_VERSION) + ", ";
  try {
    const size_t blas = CUBLASLT(cublasLtGetVersion)();
    return cuda + "cuBLASLt " + std::to_string(blas / 10000) + "." + std::to_string(blas / 100 % 100) + "." +
           std::to_string(blas % 100);
  } catch (const std::runtime_error& error) {
    return cuda + error.what();
  }
}

}  // namespace embtrain
