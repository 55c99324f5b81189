// Preloaded into the peers. MKL, which multiplies PyTorch's matrices, asks these whether the processor is
// Intel's, and takes code of about half the speed if it is not.
int mkl_serv_intel_cpu_true(void) { return 1; }
int mkl_serv_intel_cpu(void) { return 1; }
