/* The `bayesinr-decode` program. */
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
#include "finding.h"
#include "png.h"

static const char USAGE[] =
    "usage: bayesinr-decode [OPTIONS] IN.bin OUT\n"
    "\n"
    "Decodes a bayesinr file, or - for standard input. OUT ends in .png, .pam or .npy.\n"
    "\n"
    "  --page N          Only this page. The first is 1.\n"
    "  --partial         Draw a cut photo's start, or a damaged file's intact tiles.\n"
    "  --prior PATH      A prior's file or folder, if it is not beside IN.bin.\n"
    "  --reference PATH  The same for the file that IN.bin was coded against.\n"
    "  --threads N       The default is all cores.\n"
    "  --max-pixels N    The default is 250000000.\n"
    "  --max-bytes N     Of memory. The default is 4294967296.\n"
    "  --force           Overwrite OUT.\n";

typedef enum { PNG, PAM, NPY } Format;

typedef struct {
    const char *input, *output;
    Format format;
    bool force;
    Search search;
    bayesinr_options options;
} Request;

static char unfinished[PATH_MAX];

static void on_signal(int number) {
    if (*unfinished) unlink(unfinished);
    _exit(128 + number);
}

/* One line on standard error. A name's control characters must not reach a terminal. */
__attribute__((format(printf, 1, 2))) static int say(const char *format, ...) {
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++) {
        *at = (unsigned char)*at < ' ' || *at == 127 ? '?' : *at;
    }
    fprintf(stderr, "%s\n", line);
    return 1;
}

static bool is_number(const char *text, uint64_t most, uint64_t *number) {
    char *end;
    errno = 0, *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && !errno && *number && *number <= most;
}

static bool take_option(Request *request, const char *name, const char *value) {
    uint64_t number;
    bool is_prior = !strcmp(name, "--prior");
    if (is_prior || !strcmp(name, "--reference")) {
        const char **named = is_prior ? request->search.priors : request->search.references;
        int count = 0;
        while (named[count]) {
            count++;
        }
        if (access(value, R_OK)) exit(say("error: %s: %s", value, strerror(errno)));
        return count + 1 < MOST_NAMED && (named[count] = value);
    }
    if (!strcmp(name, "--max-pixels")) {
        return is_number(value, INT64_MAX, &request->options.max_pixels);
    }
    if (!strcmp(name, "--max-bytes")) {
        return is_number(value, INT64_MAX, &request->options.max_bytes);
    }
    if (!is_number(value, INT_MAX, &number)) return false;
    if (!strcmp(name, "--page")) return (request->options.page = (int)number);
    return !strcmp(name, "--threads") && (request->options.threads = (int)number);
}

/* Gives the exit status, or -1 to go on. */
static int parse(int count, char **arguments, Request *request) {
    for (int n = 1; n < count; n++) {
        const char *own = arguments[n];
        if (!strcmp(own, "--help") || !strcmp(own, "-h")) return fputs(USAGE, stdout) < 0;
        if (!strcmp(own, "--partial")) {
            request->options.partial = true;
        } else if (!strcmp(own, "--force")) {
            request->force = true;
        } else if (!strcmp(own, "--texture")) {
            return 1 + say("error: this decoder draws no texture; `bayesinr decompress --texture` "
                           "does");
        } else if (own[0] == '-' && own[1]) {
            char listed[32];
            snprintf(listed, sizeof listed, "\n  %s ", own);
            if (!strstr(USAGE, listed)) {
                return 1 + say("error: there is no option %s; see --help", own);
            }
            if (n + 1 == count || !take_option(request, own, arguments[++n])) {
                return 1 + say("error: %s needs %s", own,
                               strstr(USAGE, listed)[strlen(listed)] == 'N'
                                   ? "a whole number from 1, in digits"
                                   : "a path");
            }
        } else if (!request->input) {
            request->input = own;
        } else if (!request->output) {
            request->output = own;
        } else {
            return 1 + say("error: give one input and one output; see --help");
        }
    }
    if (!request->output) return fputs(USAGE, stderr), 2;
    const char *suffix = strrchr(request->output, '.'), *suffixes[] = {".png", ".pam", ".npy"};
    for (Format format = PNG; suffix && format <= NPY; format++) {
        if (!strcasecmp(suffix, suffixes[format])) return request->format = format, -1;
    }
    return 1 + say("error: %s must end in .png, .pam or .npy; `bayesinr decompress` writes other "
                   "formats",
                   request->output);
}

static void to_file(void *file, const void *data, size_t size) {
    fwrite(data, 1, size, file);
}

/* Whole or not at all, and no more readable than the input or a file that it replaces. */
static int write_file(const Request *request, const bayesinr_image *image) {
    struct stat status;
    mode_t mask = umask(0),
           mode = request->search.input && !stat(request->input, &status) && S_ISREG(status.st_mode)
                      ? status.st_mode
                      : 0666;
    if (!stat(request->output, &status)) mode &= status.st_mode;
    const char *slash = strrchr(request->output, '/');
    snprintf(unfinished, sizeof unfinished, "%.*s.bayesinr-XXXXXX",
             slash ? (int)(slash + 1 - request->output) : 0, request->output);
    int descriptor = mkstemp(unfinished);
    FILE *out = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    bool is_done = out;
    if (out) {
        fchmod(descriptor, (mode & 0666 & ~mask) | 0600);
        if (request->format == PNG) is_done = write_png(to_file, out, image, image->pages);
        if (request->format == PAM) write_pam(out, image->pages);
        if (request->format == NPY) write_npy(out, image);
        is_done &= !ferror(out);
        is_done &= !fclose(out);
    }
    /* A link fails if the name is taken. Some file systems have none. */
    if (is_done && (request->force || link(unfinished, request->output))) {
        is_done = (request->force || errno != EEXIST) && !rename(unfinished, request->output);
    }
    int error = errno;
    if (descriptor >= 0) unlink(unfinished);
    return is_done ? 0 : say("error: cannot write %s: %s", request->output, strerror(error));
}

static int write_image(const Request *request, const bayesinr_image *image) {
    const bayesinr_page *page = image->pages;
    const char *name = request->input, *format = request->format == PNG ? "a PNG" : "a PAM";
    if (request->format == NPY && !image->has_form) {
        return say("error: %s: its pages differ in shape or type; take one with --page", name);
    }
    if (request->format != NPY && (page->type.kind != 'u' || page->type.bytes > 2 ||
                                   !page->height || !page->width || !page->channels)) {
        return say("error: %s: %s cannot hold its samples; write a .npy", name, format);
    }
    if (write_file(request, image)) return 1;
    int bands = page->channels - page->colours - page->has_alpha;
    if (request->format == PNG && bands) {
        say("%s: %s takes only the first band of %d; a .npy holds all", name, format, bands + 1);
    }
    if (request->format != NPY && image->pages_in_file > 1 && !request->options.page) {
        say("%s: %s takes only the first page of %d; give --page, or write a .npy", name, format,
            image->pages_in_file);
    }
    if (request->format != PNG && (image->profile.size || image->code_points.size)) {
        say("%s: only a PNG holds its colour space", name);
    }
    if (image->has_later_frames) {
        say("%s: only its first frame is drawn; `bayesinr decompress` restores the animation",
            name);
    }
    if (image->is_incomplete) {
        say("%s: it is cut or damaged, and is drawn from what is there", name);
    }
    return 0;
}

static int run(Request *request, bayesinr_decoder *decoder) {
    struct stat input, status;
    if (!request->force && !lstat(request->output, &status)) {
        return say("error: %s exists; --force overwrites it", request->output);
    }
    request->search.input = strcmp(request->input, "-") ? request->input : NULL;
    if (request->search.input && !stat(request->input, &input) && !stat(request->output, &status) &&
        input.st_dev == status.st_dev && input.st_ino == status.st_ino) {
        return say("error: %s is the input too; give another output", request->output);
    }
    bayesinr_bytes file = read_whole(&request->search, request->search.input, "\xB1\x9E");
    if (!file.data || !decoder) return say("error: %s: %s", request->input, strerror(errno));
    bayesinr_options options = request->options;
    options.find_prior = find_prior, options.find_reference = find_reference,
    options.user = &request->search;
    options.page = options.page || request->format == NPY ? options.page : 1;
    options.threads = options.threads ? options.threads : (int)sysconf(_SC_NPROCESSORS_ONLN);
    const bayesinr_image *image;
    bayesinr_status outcome = bayesinr_decode(decoder, file, &options, &image);
    if (outcome == BAYESINR_OK) return write_image(request, image);
    const char *hint =
        outcome == BAYESINR_NO_PRIOR       ? "; put it beside the file, or name it with --prior"
        : outcome == BAYESINR_NO_REFERENCE ? "; put it beside the file, or name it with --reference"
        : outcome == BAYESINR_LIMIT        ? " (see --max-pixels and --max-bytes)"
        : outcome == BAYESINR_DAMAGED && !options.partial && file.size > 2 && file.data[0] == 0xB1
            ? ". --partial may draw some of it"
            : "";
    return say("error: %s: %s%s", request->input, bayesinr_message(decoder), hint);
}

int main(int count, char **arguments) {
    Request request = {0};
    int status = parse(count, arguments, &request);
    if (status >= 0) return status;
    signal(SIGINT, on_signal), signal(SIGTERM, on_signal), signal(SIGXFSZ, SIG_IGN);
    bayesinr_decoder *decoder = bayesinr_new();
    status = run(&request, decoder);
    bayesinr_free(decoder);
    end_search(&request.search);
    return status;
}
