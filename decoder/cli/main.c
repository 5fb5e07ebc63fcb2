/* The `bayesinr-decode` program, which docs/decoder.md describes. It parses its arguments, decodes
 * one file with the library, and writes one output. `main`, at the end, is the way in.
 *
 * - The output appears whole or not at all. It is written under a temporary name, which a failure
 *   or a signal removes.
 * - Every message is one line on standard error.
 * - What the output's format cannot hold is not an error. It is left out, and a note says so. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arrays.h"
#include "png.h"
#include "search.h"

static const char USAGE[] =
    "usage: bayesinr-decode [OPTIONS] IN.bin OUT\n"
    "\n"
    "Decodes a bayesinr file, or - for standard input. OUT ends in .png, .pam or .npy,\n"
    "or in .jpg to restore a lossless JPEG byte for byte.\n"
    "\n"
    "  --page N          Only this page. The first is 1.\n"
    "  --partial         Draw a cut photo's start, or a damaged file's intact tiles.\n"
    "  --thumbnail       Only a lossless JPEG's own thumbnail, if it has one.\n"
    "  --prior PATH      A prior's file or folder, if it is not beside IN.bin.\n"
    "  --reference PATH  The same for the file that IN.bin was coded against.\n"
    "  --threads N       The default is all cores.\n"
    "  --max-pixels N    The default is 250000000.\n"
    "  --max-bytes N     Of memory. The default is 4294967296.\n"
    "  --force           Overwrite OUT.\n";

/* The exit statuses. As in a shell, a signal gives the last of these plus its number. */
enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_SIGNALLED = 128 };

/* The permissions to read and write, for everyone and for the owner alone. */
#define EVERYONE_READS_AND_WRITES 0666
#define OWNER_READS_AND_WRITES 0600

typedef enum { FORMAT_PNG, FORMAT_PAM, FORMAT_NPY, FORMAT_JPEG } Format;

/* What the library made of the input. One of the two is NULL. */
typedef struct {
    const bayesinr_image *image;
    const bayesinr_jpeg *jpeg;
} Result;

/* What the arguments ask for. */
typedef struct {
    const char *input; /* It is "-" for standard input. */
    const char *output;
    Format format;
    bool force;
    Search search;
    bayesinr_options options;
} Request;

/* The output's temporary name, or nothing before it has one. A signal's handler needs it. */
static char temporary_path[PATH_MAX];

/* Removes any unfinished output, and exits. This is a signal's handler. */
static void exit_on_signal(int number) {
    if (*temporary_path) unlink(temporary_path);
    _exit(STATUS_SIGNALLED + number);
}

/* Prints a prefix and a message as one line on standard error. Control characters become '?', so
 * that those in a file's name do not reach a terminal. */
static void print_line(const char *prefix, const char *format, va_list arguments) {
    char line[2 * PATH_MAX];
    vsnprintf(line, sizeof line, format, arguments);
    for (char *character = line; *character; character++) {
        if ((unsigned char)*character < ' ' || *character == '\x7F') *character = '?';
    }
    fprintf(stderr, "%s%s\n", prefix, line);
}

/* Prints a note that is not an error. */
__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

/* Prints an error, and returns the status for a failure. */
__attribute__((format(printf, 1, 2))) static int report_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("error: ", format, arguments);
    va_end(arguments);
    return STATUS_FAILED;
}

/* Prints an error in the arguments, and exits. */
__attribute__((format(printf, 1, 2))) _Noreturn static void exit_with_usage_error(
    const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("error: ", format, arguments);
    va_end(arguments);
    exit(STATUS_USAGE);
}

/* Returns whether two strings are the same. */
static bool equals(const char *one, const char *other) {
    return strcmp(one, other) == 0;
}

/* Returns an option's value as a number from 1 to `limit`, or exits. A missing value is NULL. */
static uint64_t parse_number(const char *option, const char *value, uint64_t limit) {
    /* The first digit is tested here, because `strtoull` would take a sign or a space. */
    if (value && value[0] >= '0' && value[0] <= '9') {
        char *end;
        errno = 0;
        uint64_t number = strtoull(value, &end, 10);
        if (*end == '\0' && errno == 0 && number >= 1 && number <= limit) return number;
    }
    exit_with_usage_error("%s needs a whole number from 1, in digits", option);
}

/* Adds an option's value to a list of paths, or exits if it is missing or cannot be read. */
static void add_path(NamedPaths *list, const char *option, const char *value) {
    if (!value) exit_with_usage_error("%s needs a path", option);
    if (access(value, R_OK) != 0) exit(report_error("%s: %s", value, strerror(errno)));
    if (list->count == MAX_NAMED_PATHS) {
        exit_with_usage_error("%s may be given at most %d times", option, MAX_NAMED_PATHS);
    }
    list->paths[list->count] = value;
    list->count++;
}

/* Applies an option that takes a value, or exits if there is no such option. */
static void apply_option(Request *request, const char *option, const char *value) {
    bayesinr_options *options = &request->options;
    if (equals(option, "--prior")) {
        add_path(&request->search.priors, option, value);
    } else if (equals(option, "--reference")) {
        add_path(&request->search.references, option, value);
    } else if (equals(option, "--page")) {
        options->page = (int)parse_number(option, value, INT_MAX);
    } else if (equals(option, "--threads")) {
        options->threads = (int)parse_number(option, value, INT_MAX);
    } else if (equals(option, "--max-pixels")) {
        options->max_pixels = parse_number(option, value, INT64_MAX);
    } else if (equals(option, "--max-bytes")) {
        options->max_bytes = parse_number(option, value, INT64_MAX);
    } else {
        exit_with_usage_error("there is no option %s; see --help", option);
    }
}

/* Returns the format that an output's name ends with, or exits if it is not one of ours. */
static Format format_of_output(const char *path) {
    static const struct {
        const char *suffix;
        Format format;
    } known[] = {{".png", FORMAT_PNG},   {".pam", FORMAT_PAM},   {".npy", FORMAT_NPY},
                 {".jpg", FORMAT_JPEG},  {".jpeg", FORMAT_JPEG}, {".jpe", FORMAT_JPEG},
                 {".jfif", FORMAT_JPEG}, {".mpo", FORMAT_JPEG}};
    const char *suffix = strrchr(path, '.');
    for (size_t n = 0; suffix && n < sizeof known / sizeof *known; n++) {
        if (strcasecmp(suffix, known[n].suffix) == 0) return known[n].format;
    }
    exit_with_usage_error(
        "%s must end in .png, .pam, .npy or .jpg; `bayesinr decompress` writes other formats",
        path);
}

/* Returns what the arguments ask for. It exits after --help, or if they are wrong. */
static Request parse_arguments(int count, char **arguments) {
    Request request = {0};
    for (int n = 1; n < count; n++) {
        const char *argument = arguments[n];
        if (equals(argument, "--help") || equals(argument, "-h")) {
            exit(fputs(USAGE, stdout) < 0 ? STATUS_FAILED : STATUS_DONE);
        } else if (equals(argument, "--partial")) {
            request.options.partial = true;
        } else if (equals(argument, "--thumbnail")) {
            request.options.prefers_thumbnail = true;
        } else if (equals(argument, "--force")) {
            request.force = true;
        } else if (equals(argument, "--texture")) {
            exit_with_usage_error(
                "this decoder draws no texture; `bayesinr decompress --texture` does");
        } else if (argument[0] == '-' && !equals(argument, "-")) {
            n++;
            apply_option(&request, argument, n < count ? arguments[n] : NULL);
        } else if (!request.input) {
            request.input = argument;
        } else if (!request.output) {
            request.output = argument;
        } else {
            exit_with_usage_error("give one input and one output; see --help");
        }
    }
    if (!request.output) {
        fputs(USAGE, stderr);
        exit(STATUS_USAGE);
    }
    request.format = format_of_output(request.output);
    if (request.options.prefers_thumbnail && request.format != FORMAT_JPEG) {
        exit_with_usage_error("--thumbnail writes a JPEG, so %s must end in .jpg", request.output);
    }
    request.search.input_path = equals(request.input, "-") ? NULL : request.input;
    return request;
}

/* Returns the output's permissions. Others get no more than the umask, the input, and any file that
 * it replaces give them. */
static mode_t output_permissions(const Request *request) {
    mode_t mask = umask(0);
    umask(mask);
    mode_t permissions = EVERYONE_READS_AND_WRITES & ~mask;
    struct stat status;
    if (request->search.input_path && stat(request->input, &status) == 0 &&
        S_ISREG(status.st_mode)) {
        permissions &= status.st_mode;
    }
    if (stat(request->output, &status) == 0) permissions &= status.st_mode;
    return permissions | OWNER_READS_AND_WRITES;
}

/* Writes some bytes to a FILE. This is a `Sink`. */
static void write_to_stream(void *stream, const void *data, size_t size) {
    fwrite(data, 1, size, stream);
}

/* Writes the result to an open file in the request's format, and closes that. Returns whether all
 * went well. */
static bool write_and_close(const Request *request, Result result, int descriptor) {
    FILE *stream = fdopen(descriptor, "wb");
    if (!stream) return false;
    bool is_encoded = true;
    const bayesinr_image *image = result.image;
    if (request->format == FORMAT_JPEG) {
        write_to_stream(stream, result.jpeg->file.data, result.jpeg->file.size);
    } else if (request->format == FORMAT_PNG) {
        is_encoded = write_png(write_to_stream, stream, image, &image->pages[0], PNG_COMPRESSED);
    } else if (request->format == FORMAT_PAM) {
        write_pam(stream, &image->pages[0]);
    } else {
        write_npy(stream, image);
    }
    bool is_written = !ferror(stream);
    bool is_closed = fclose(stream) == 0;
    return is_encoded && is_written && is_closed;
}

/* Gives the finished temporary file the output's name, and returns whether it could. Without
 * --force it is linked, which fails if the name has been taken meanwhile. On a file system that has
 * no links, it is renamed after all. */
static bool publish_output(const Request *request) {
    if (!request->force) {
        if (link(temporary_path, request->output) == 0) return true;
        if (errno == EEXIST) return false;
    }
    return rename(temporary_path, request->output) == 0;
}

/* Writes the output whole or not at all, and returns the exit status. */
static int write_output(const Request *request, Result result) {
    const char *last_slash = strrchr(request->output, '/');
    int folder_length = last_slash ? (int)(last_slash + 1 - request->output) : 0;
    snprintf(temporary_path, sizeof temporary_path, "%.*s.bayesinr-XXXXXX", folder_length,
             request->output);
    int descriptor = mkstemp(temporary_path);
    if (descriptor < 0) {
        return report_error("cannot write %s: %s", request->output, strerror(errno));
    }

    fchmod(descriptor, output_permissions(request));
    bool is_done = write_and_close(request, result, descriptor) && publish_output(request);
    int error = errno;
    unlink(temporary_path);
    return is_done ? STATUS_DONE
                   : report_error("cannot write %s: %s", request->output, strerror(error));
}

/* Returns how messages name the output's format, if that holds one picture. */
static const char *picture_format_name(const Request *request) {
    return request->format == FORMAT_PNG ? "a PNG" : "a PAM";
}

/* Prints a note for each thing in the file that the output does not have. */
static void note_omissions(const Request *request, const bayesinr_image *image) {
    const char *name = request->input;
    const bayesinr_page *page = &image->pages[0];
    int further_bands = page->channels - page->colours - page->has_alpha;
    if (request->format == FORMAT_PNG && further_bands > 0) {
        note("%s: a PNG takes only the first band of %d; a .npy holds all", name,
             further_bands + 1);
    }
    if (request->format != FORMAT_NPY && image->pages_in_file > 1 && request->options.page == 0) {
        note("%s: %s takes only the first page of %d; give --page, or write a .npy", name,
             picture_format_name(request), image->pages_in_file);
    }
    if (request->format != FORMAT_PNG && (image->profile.size || image->code_points.size)) {
        note("%s: only a PNG holds its colour space", name);
    }
    if (image->has_later_frames) {
        note("%s: only its first frame is drawn; `bayesinr decompress` restores the animation",
             name);
    }
    if (image->is_incomplete) {
        note("%s: it is cut or damaged, and is drawn from what is there", name);
    }
}

/* Turns a page of booleans into black and white bytes, in place. Any other page is left alone. */
static void show_booleans(bayesinr_page *page) {
    if (page->type.kind != 'b') return;
    page->type.kind = 'u';
    uint8_t *samples = page->samples;
    size_t count = (size_t)page->height * (size_t)page->width * (size_t)page->channels;
    for (size_t n = 0; n < count; n++) {
        samples[n] = samples[n] ? UINT8_MAX : 0;
    }
}

/* Writes a decoded image, if the output's format can hold it, and returns the exit status. */
static int save_image(const Request *request, const bayesinr_image *image) {
    if (request->format == FORMAT_NPY && !image->has_form) {
        return report_error("%s: its pages differ in shape or type; take one with --page",
                            request->input);
    }
    if (request->format != FORMAT_NPY) show_booleans(&image->pages[0]);
    if (request->format != FORMAT_NPY && !is_picture(&image->pages[0])) {
        return report_error("%s: %s cannot hold its samples; write a .npy", request->input,
                            picture_format_name(request));
    }
    int status = write_output(request, (Result){.image = image});
    if (status == STATUS_DONE) note_omissions(request, image);
    return status;
}

/* Writes a restored JPEG, and returns the exit status. */
static int save_jpeg(const Request *request, const bayesinr_jpeg *jpeg) {
    int status = write_output(request, (Result){.jpeg = jpeg});
    if (status == STATUS_DONE && request->options.prefers_thumbnail && !jpeg->is_thumbnail) {
        note("%s: it has no thumbnail, so this is the whole JPEG", request->input);
    }
    return status;
}

/* Returns whether two paths lead to one file. */
static bool is_same_file(const char *path, const char *other_path) {
    struct stat one;
    struct stat other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* Returns the library's options for a request. A PNG or a PAM holds one page, so no more are
 * decoded. */
static bayesinr_options decoding_options(Request *request) {
    bayesinr_options options = request->options;
    options.find_prior = find_prior;
    options.find_reference = find_reference;
    options.user = &request->search;
    if (options.page == 0 && request->format != FORMAT_NPY) options.page = 1;
    if (options.threads == 0) options.threads = (int)sysconf(_SC_NPROCESSORS_ONLN);
    return options;
}

/* Returns what to add to the library's message for a failure, to say which option may help. */
static const char *hint_for_failure(const Request *request, bayesinr_status status,
                                    bayesinr_bytes file) {
    if (status == BAYESINR_NO_PRIOR) return "; put it beside the file, or name it with --prior";
    if (status == BAYESINR_NO_REFERENCE) {
        return "; put it beside the file, or name it with --reference";
    }
    if (status == BAYESINR_NO_JPEG) return "; write a .png, or use `bayesinr decompress`";
    if (status == BAYESINR_LIMIT) return " (see --max-pixels and --max-bytes)";
    bool starts_as_ours = file.size > strlen(FILE_MAGIC) && file.data[0] == (uint8_t)FILE_MAGIC[0];
    bool could_be_partial = !request->options.partial && request->format != FORMAT_JPEG;
    if (status == BAYESINR_DAMAGED && starts_as_ours && could_be_partial) {
        return ". --partial may draw some of it";
    }
    return "";
}

/* Reads, decodes and writes what a request names, and returns the exit status. `decoder` is NULL if
 * there was no memory for one. */
static int run_request(Request *request, bayesinr_decoder *decoder) {
    const char *input_path = request->search.input_path;
    struct stat existing;
    if (!request->force && lstat(request->output, &existing) == 0) {
        return report_error("%s exists; --force overwrites it", request->output);
    }
    if (input_path && is_same_file(input_path, request->output)) {
        return report_error("%s is the input too; give another output", request->output);
    }
    if (!decoder) return report_error("%s: %s", request->input, strerror(ENOMEM));
    bayesinr_bytes file = read_whole_file(&request->search, input_path, FILE_MAGIC);
    if (!file.data) return report_error("%s: %s", request->input, strerror(errno));

    bayesinr_options options = decoding_options(request);
    Result result = {0};
    bayesinr_status status = request->format == FORMAT_JPEG
                                 ? bayesinr_restore_jpeg(decoder, file, &options, &result.jpeg)
                                 : bayesinr_decode(decoder, file, &options, &result.image);
    if (status != BAYESINR_OK) {
        return report_error("%s: %s%s", request->input, bayesinr_message(decoder),
                            hint_for_failure(request, status, file));
    }
    return result.jpeg ? save_jpeg(request, result.jpeg) : save_image(request, result.image);
}

/* Runs the program, and returns its exit status. */
int main(int count, char **arguments) {
    Request request = parse_arguments(count, arguments);
    signal(SIGINT, exit_on_signal);
    signal(SIGTERM, exit_on_signal);
    /* A write past the limit on a file's size then fails, and is reported as any other would be. */
    signal(SIGXFSZ, SIG_IGN);
    bayesinr_decoder *decoder = bayesinr_new();
    int status = run_request(&request, decoder);
    bayesinr_free(decoder);
    end_search(&request.search);
    return status;
}
