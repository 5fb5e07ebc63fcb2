/* The shipped priors, built into the library. "A prior" in docs/format.md describes their files.
 *
 * - The assembler's `.incbin` includes each file, from the folder that the macro PRIORS names. If
 *   that is not defined, none are built in.
 * - Each hash is written out, so that only the prior that a file needs is ever paged in. A test
 *   checks this list against the files. */
#include "prior.h"

#ifdef PRIORS
/* Applies the macro EACH to the name and the SHA-256 of every shipped prior. */
#define SHIPPED(EACH)                                                                \
    EACH(photo3, "1b97b2e479b239ffc7fc0ab328816993d79b6f01a72505a87346129f5ae2f153") \
    EACH(photo2, "92e8b5655d54a857141e20b4796be2070a8a47fc9c2c4fa6139142afe9eeb5c3") \
    EACH(photo1, "843006daf94b9f192f298d9819f71cbeb135c42f200c824d1fbf9a499bb5cd90") \
    EACH(bayes2, "dc3b306a6ffe9b775f5eb3c503f7144d1c3c4038d12d8910dfcf6231cd8ec3b6") \
    EACH(bayes1, "823d6ebb5269c58237b0e7becb4134d0ad5d12764df390bcb29c4c3b4f1c5226") \
    EACH(exact1, "cf12753d03b7893258c1498578c323ac305067dfeb051b9d98f3be19b0540686") \
    EACH(jpeg1, "13b8f546377e18107fce75b19f1515b889711853ec14300de2bd9914b9258030")  \
    EACH(siren, "c3b2d4132d1145e98fb3aa1b35bcfef5096036dcd84a12692871e059810edf25")

/* Assemblers differ in how they spell a C name, and the section for constants. */
#ifdef __APPLE__
#define SYMBOL(name) "_" #name
#define CONSTANTS ".const_data"
#else
#define SYMBOL(name) #name
#define CONSTANTS ".section .rodata"
#endif

/* Includes one prior's file between the symbols start_of_NAME and end_of_NAME. */
#define INCLUDE(name, hash)                                                                    \
    __asm__(CONSTANTS                                                                          \
            "\n" SYMBOL(start_of_##name) ":\n.incbin \"" PRIORS "/" #name                      \
                                         ".safetensors\"\n" SYMBOL(end_of_##name) ":\n.text"); \
    extern const uint8_t start_of_##name[], end_of_##name[];
SHIPPED(INCLUDE)

/* Makes one prior's entry in the list below. */
#define LIST_ENTRY(name, hash) {hash, start_of_##name, end_of_##name},
#else
#define SHIPPED(EACH)
#endif

/* One built-in prior. */
typedef struct {
    const char *hash_digits; /* This is its SHA-256 in lower-case hexadecimal. */
    const uint8_t *start;
    const uint8_t *end;
} ShippedPrior;

/* An entry of zeros ends the list. */
static const ShippedPrior SHIPPED_PRIORS[] = {SHIPPED(LIST_ENTRY){0}};

/* Returns the value of a lower-case hexadecimal digit. */
static int digit_value(char digit) {
    return digit > '9' ? digit - 'a' + 10 : digit - '0';
}

/* Gives the hash and the file of a built-in prior, or returns false for the number after the last.
 */
bool shipped_prior(int number, uint8_t hash[HASH_BYTES], Bytes *file) {
    const ShippedPrior *prior = &SHIPPED_PRIORS[number];
    const char *digits = prior->hash_digits;
    if (!digits) return false;
    for (int n = 0; n < HASH_BYTES; n++) {
        hash[n] = (uint8_t)(16 * digit_value(digits[2 * n]) + digit_value(digits[2 * n + 1]));
    }
    /* To C the two ends are different arrays, so they are subtracted as integers. */
    *file = (Bytes){prior->start, (size_t)((uintptr_t)prior->end - (uintptr_t)prior->start)};
    return true;
}
