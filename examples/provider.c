/* Runs a model in ONNX Runtime, with Tunesmith as its plug-in execution provider.

   Build:  cc provider.c -lonnxruntime -o provider
   Run:    ./provider LIBRARY MODEL THREADS RUNS OUTPUT.bin [SHAPE INPUT.bin]...

   Each input has a shape like 1x3x224x224, and a file of raw elements. It prints the median time of
   a run, and writes the first output's elements. */
#define _POSIX_C_SOURCE 200809L
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_INPUTS = 64, MAX_RANK = 16 };

static const OrtApi *ort;

static void need(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static void check(OrtStatus *status) { need(!status, status ? ort->GetErrorMessage(status) : ""); }

/* This is all that a program has to add. */
static void add_tunesmith(OrtEnv *env, OrtSessionOptions *options, const char *library, const char *threads) {
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->RegisterExecutionProviderLibrary(env, "tunesmith", library));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t at = 0; at < count; at++) {
        if (strcmp(ort->EpDevice_EpName(devices[at]), "TunesmithExecutionProvider")) continue;
        const char *key = "threads";
        check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, devices + at, 1, &key, &threads, 1));
    }
}

static OrtValue *read_input(OrtSession *session, size_t input, OrtAllocator *allocator, char *shape, const char *path) {
    int64_t extents[MAX_RANK];
    size_t rank = 0, bytes;
    for (char *extent = strtok(shape, "x"); extent && rank < MAX_RANK; extent = strtok(0, "x")) {
        extents[rank++] = atoll(extent);
    }
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType element;
    check(ort->SessionGetInputTypeInfo(session, input, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &tensor));
    check(ort->GetTensorElementType(tensor, &element));
    ort->ReleaseTypeInfo(type);

    OrtValue *value;
    void *elements;
    check(ort->CreateTensorAsOrtValue(allocator, extents, rank, element, &value));
    check(ort->GetTensorMutableData(value, &elements));
    check(ort->GetTensorSizeInBytes(value, &bytes));
    FILE *file = fopen(path, "rb");
    need(file && fread(elements, 1, bytes, file) == bytes, "an input's file is missing or too short");
    fclose(file);
    return value;
}

static void write_output(const OrtValue *value, const char *path) {
    const void *elements;
    size_t bytes;
    check(ort->GetTensorData(value, &elements));
    check(ort->GetTensorSizeInBytes(value, &bytes));
    FILE *file = fopen(path, "wb");
    need(file && fwrite(elements, 1, bytes, file) == bytes && !fclose(file), "cannot write the output");
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    need(argc >= 6 && argc <= 6 + 2 * MAX_INPUTS && atoi(argv[4]) > 0,
         "usage: provider LIBRARY MODEL THREADS RUNS OUTPUT.bin [SHAPE INPUT.bin]...");
    size_t runs = atoi(argv[4]), count = (argc - 6) / 2;
    need(!!(ort = OrtGetApiBase()->GetApi(23)), "it needs ONNX Runtime 1.23 or later");
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    OrtAllocator *allocator;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->CreateSessionOptions(&options));
    check(ort->SetIntraOpNumThreads(options, atoi(argv[3])));
    add_tunesmith(env, options, argv[1], argv[3]);
    check(ort->CreateSession(env, argv[2], options, &session));
    check(ort->GetAllocatorWithDefaultOptions(&allocator));

    char *names[MAX_INPUTS], *output_name;
    const OrtValue *inputs[MAX_INPUTS];
    OrtValue *output = 0;
    for (size_t at = 0; at < count; at++) {
        check(ort->SessionGetInputName(session, at, allocator, &names[at]));
        inputs[at] = read_input(session, at, allocator, argv[6 + 2 * at], argv[7 + 2 * at]);
    }
    check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
    /* The first run may compile, and is not counted. */
    double *times = calloc(runs + 1, sizeof *times);
    need(!!times, "out of memory");
    for (size_t run = 0; run <= runs; run++) {
        double start = milliseconds();
        check(ort->Run(session, 0, (const char **)names, inputs, count, (const char **)&output_name, 1, &output));
        times[run] = milliseconds() - start;
    }
    qsort(times + 1, runs, sizeof *times, ascending);
    printf("median %.4f ms\n", times[1 + runs / 2]);
    write_output(output, argv[5]);
    ort->ReleaseSession(session);
    return 0;
}
