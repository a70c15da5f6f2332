// A stand-in for an NVIDIA card, below ONNX Runtime's real CUDA provider.
//
// Its memory is the host's. It computes no kernel but Neg, so it shows what the provider accepts
// and refuses, and never what a kernel would give. CARD_FAULT picks a way to fail: "driver" for
// one that is too old, and "kernels" for a card that the build has none for.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INSUFFICIENT_DRIVER = 35, NO_KERNEL_IMAGE = 209 };
typedef struct { unsigned x, y, z; } dim3;

static const void *negation;
static int last_error;

static int fault(const char *name) {
    const char *chosen = getenv("CARD_FAULT");
    return chosen && !strcmp(chosen, name);
}

static int driver(void) { return fault("driver") ? INSUFFICIENT_DRIVER : 0; }

const char *cudaGetErrorName(int code) {
    return code == NO_KERNEL_IMAGE ? "cudaErrorNoKernelImageForDevice"
                                   : "cudaErrorInsufficientDriver";
}

const char *cudaGetErrorString(int code) {
    return code == NO_KERNEL_IMAGE ? "no kernel image is available for execution on the device"
                                   : "CUDA driver version is insufficient for CUDA runtime version";
}

int cudaPeekAtLastError(void) { return last_error; }
int cudaGetLastError(void) { int error = last_error; last_error = 0; return error; }
int cudaSetDevice(int device) { return driver(); }
int cudaGetDevice(int *device) { *device = 0; return driver(); }
int cudaGetDeviceCount(int *count) { *count = 1; return driver(); }
int cudaDriverGetVersion(int *version) { *version = fault("driver") ? 12020 : 13000; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
size_t cudnnGetVersion(void) { return 91000; }
int cudaMemGetInfo(size_t *left, size_t *all) { *left = *all = 16ul << 30; return 0; }
int cudaDeviceGetAttribute(int *value, int which, int device) { *value = 1024; return 0; }

int cudaGetDeviceProperties(void *place, int device) {
    struct {
        char name[256], uuid[16], luid[8];
        unsigned mask;
        size_t memory, shared;
        int registers, warp;
        size_t pitch;
        int threads, block[3], grid[3];
        size_t constant;
        int major, minor;
        size_t alignments[2];
        int processors;
        int others[150];
    } card = {"Stand-in", .memory = 16ul << 30, .shared = 49152, .registers = 65536, .warp = 32,
              .threads = 1024, .block = {1024, 1024, 64}, .grid = {INT32_MAX, 65535, 65535},
              .major = 8, .minor = 6, .processors = 40};
    for (int i = 0; i < 150; i++) card.others[i] = 2048;
    memcpy(place, &card, sizeof card);
    return driver();
}

int cudaMalloc(void **place, size_t size) { *place = calloc(size, 1); return 0; }
int cudaMallocHost(void **place, size_t size) { return cudaMalloc(place, size); }
int cudaHostAlloc(void **place, size_t size) { return cudaMalloc(place, size); }
int cudaFree(void *memory) { free(memory); return 0; }
int cudaFreeHost(void *memory) { return cudaFree(memory); }
int cudaMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }

#define HANDLE(name) int name(void **handle) { *handle = &last_error; return 0; }
HANDLE(cudaStreamCreate) HANDLE(cudaStreamCreateWithFlags) HANDLE(cudaEventCreateWithFlags)
HANDLE(cublasCreate_v2) HANDLE(cublasLtCreate) HANDLE(cudnnCreate)
#define NOTHING(name) int name(void *of, int *answer) { *answer = 0; return 0; }
NOTHING(cudaStreamIsCapturing) NOTHING(cublasGetMathMode)
#define NO_SPACE(name) \
    int name(void *a, void *b, void *c, void *d, size_t *size) { *size = 0; return 0; }
NO_SPACE(cudnnGetReductionWorkspaceSize) NO_SPACE(cudnnGetReductionIndicesSize)

void **__cudaRegisterFatBinary(void *binary) { return (void **)&negation; }

void __cudaRegisterFunction(void **binary, const void *kernel, char *device, const char *name) {
    if (strstr(name, "_UnaryElementWiseIffNS0_6OP_NegIf")) negation = kernel;
}

int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return 0; }

int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments) {
    if (fault("kernels")) return last_error = NO_KERNEL_IMAGE;
    if (kernel == negation)
        for (int i = 0; i < *(int *)arguments[3]; i++)
            (*(float **)arguments[1])[i] = -(*(float **)arguments[0])[i];
    return 0;
}

int __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments) {
    return cudaLaunchKernel(kernel, grid, block, arguments);
}
