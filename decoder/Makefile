# `make` builds build/bayesinr-decode and build/libbayesinr.a, whose header is bayesinr.h.
BUILD ?= build
PREFIX ?= /usr/local
# The priors to build in. With none, a program finds them as it does a user's own.
PRIORS ?= ../bayesinr/priors/shipped
CFLAGS ?= -O3
MACHINE ?= $(shell $(CC) -dumpmachine)
OBJCOPY ?= objcopy
WERROR ?= -Werror

# A fused or reordered operation would change the bits of an exact file.
EXACT = -ffp-contract=off -fno-math-errno -fno-trapping-math
WARNINGS = -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wstrict-prototypes $(WERROR)
FLAGS = -std=gnu11 -I. -fPIC -pthread $(EXACT) $(WARNINGS) $(CFLAGS)
HEADERS = bayesinr.h $(wildcard src/*.h cli/*.h) Makefile
LIBRARY = $(patsubst %.c,$(BUILD)/%.o,$(wildcard src/*.c))
PROGRAM = $(patsubst %.c,$(BUILD)/%.o,$(wildcard cli/*.c))

# On x86 these files are also compiled for AVX2 and for AVX-512, and one is chosen at run time.
WIDE = kernels exact_inputs exact_lanes exact_learned exact_mixture jpeg_wavefront
ifneq ($(filter x86_64% amd64%,$(MACHINE)),)
LIBRARY += $(WIDE:%=$(BUILD)/wide_%.o) $(WIDE:%=$(BUILD)/avx512_%.o)
FLAGS += -DHAS_WIDE_KERNELS
endif

all: $(BUILD)/bayesinr-decode

$(BUILD)/bayesinr-decode: $(PROGRAM) $(BUILD)/libbayesinr.a
	$(CC) $(FLAGS) $(LDFLAGS) $^ -lm -o $@

# As one object, in which only the header's names are global.
$(BUILD)/libbayesinr.a: $(LIBRARY)
ifeq ($(shell uname),Darwin)
	$(LD) -r -exported_symbol '_bayesinr_*' $^ -o $(BUILD)/library.o
else
	$(LD) -r $^ -o $(BUILD)/library.o
	$(OBJCOPY) --wildcard --keep-global-symbol='bayesinr_*' $(BUILD)/library.o
endif
	rm -f $@
	$(AR) rcs $@ $(BUILD)/library.o

$(BUILD)/fuzzer: fuzzer.c $(LIBRARY) $(BUILD)/cli/png.o $(BUILD)/cli/arrays.o
	$(CC) -fsanitize=fuzzer $(FLAGS) $^ -lm -o $@

$(BUILD)/wide_%.o: src/%.c $(HEADERS)
	$(CC) $(FLAGS) -mavx2 -DWIDE_KERNELS -c $< -o $@

$(BUILD)/avx512_%.o: src/%.c $(HEADERS)
	$(CC) $(FLAGS) -mavx512vnni -mavx512bw -mavx512dq -mavx512vl -DWIDE_KERNELS=512 -c $< -o $@

$(BUILD)/src/shipped.o: FLAGS += $(if $(PRIORS),-DPRIORS='"$(PRIORS)"')
$(BUILD)/src/shipped.o: $(wildcard $(PRIORS)/*.safetensors)

$(BUILD)/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

install: all
	install -d $(DESTDIR)$(PREFIX)/bin $(DESTDIR)$(PREFIX)/lib $(DESTDIR)$(PREFIX)/include
	install $(BUILD)/bayesinr-decode $(DESTDIR)$(PREFIX)/bin
	install -m 644 $(BUILD)/libbayesinr.a $(DESTDIR)$(PREFIX)/lib
	install -m 644 bayesinr.h $(DESTDIR)$(PREFIX)/include

clean:
	rm -rf $(BUILD)

.PHONY: all install clean
