// Stands in for NVRTC. Its "cubin" is a shared library for the CPU, after eight bytes of length.

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace {

constexpr int COMPILATION_FAILED = 6;
constexpr int CAPABILITIES[] = {75, 80, 86, 89, 90, 120};

struct Program { std::string source, cubin, log, ptx; };

std::string read(const std::string &path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

// Replaces the few lines of PTX, and exports each kernel with its launch bound.
std::string translate(const std::string &source) {
    std::istringstream lines(source);
    std::string result = "#include \"" HEADER "\"\n", exports, bound;
    const std::string has_warp_products = source.find("mma.sync") == source.npos ? "false" : "true";
    for (std::string line; std::getline(lines, line);) {
        auto after = [&](const char *start, char end) {
            size_t at = line.find(start) + strlen(start);
            return line.substr(at, line.find(end, at) - at);
        };
        auto has = [&](const char *text) { return line.find(text) != line.npos; };
        if (!bound.empty()) exports += "EXPORT(" + after("", '(') + ", " + bound + ", " + has_warp_products + ")\n";
        bound = has("__launch_bounds__(") ? after("__launch_bounds__(", ',') : "";
        if (has("extern __shared__") || has("COPY(4") || has("griddepcontrol")) continue;
        if (has("cvt.r") || line.rfind("MMA(", 0) == 0) continue;
        if (has("cp.async.commit_group")) line = "device->commit();";
        if (has("cp.async.wait_group")) line = "device->await(" + after("wait_group", ';') + ");";
        result += line + "\n";
    }
    return result + exports;
}

}  // namespace

extern "C" {

int nvrtcVersion(int *major, int *minor) { return *major = 12, *minor = 8, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return *count = std::size(CAPABILITIES), 0; }
int nvrtcGetSupportedArchs(int *all) { return memcpy(all, CAPABILITIES, sizeof CAPABILITIES), 0; }
int nvrtcDestroyProgram(Program **program) { return delete *program, 0; }

int nvrtcCreateProgram(Program **program, const char *source, const char *, int, void *, void *) {
    return *program = new Program{source, "", "", ""}, 0;
}

int nvrtcCompileProgram(Program *program, int, const char **) {
    char folder[] = "/tmp/cuda-stand-in-XXXXXX";
    if (!mkdtemp(folder)) return COMPILATION_FAILED;
    const std::string stem = std::string(folder) + "/kernels";
    std::ofstream(stem + ".cpp") << translate(program->source);
    // A misaligned access faults on a GPU, so it traps here.
    const std::string command =
        "c++ -std=c++17 -O1 -w -shared -fPIC -ffp-contract=off -fno-strict-aliasing "
        "-fsanitize=alignment -fsanitize-undefined-trap-on-error " +
        stem + ".cpp -o " + stem + ".so >" + stem + ".log 2>&1";
    const bool failed = system(command.c_str()) != 0;
    const std::string library = read(stem + ".so");
    const uint64_t length = library.size();
    program->cubin = std::string(reinterpret_cast<const char *>(&length), sizeof length) + library;
    program->log = read(stem + ".log");
    std::filesystem::remove_all(folder);
    return failed ? COMPILATION_FAILED : 0;
}

#define OUTPUT(Name, field)                                                  \
    int nvrtcGet##Name##Size(Program *program, size_t *size) {               \
        return *size = program->field.size() + 1, 0;                         \
    }                                                                        \
    int nvrtcGet##Name(Program *program, char *to) {                         \
        return memcpy(to, program->field.c_str(), program->field.size() + 1), 0; \
    }
OUTPUT(CUBIN, cubin)
OUTPUT(PTX, ptx)
OUTPUT(ProgramLog, log)
}
