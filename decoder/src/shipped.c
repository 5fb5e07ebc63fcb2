/* The shipped priors, built in by the assembler. Their hashes are given, so that only the one that
 * a file needs is ever read. */
#include "prior.h"

#ifdef PRIORS
#define SHIPPED(EACH)                                                                \
    EACH(photo3, "1b97b2e479b239ffc7fc0ab328816993d79b6f01a72505a87346129f5ae2f153") \
    EACH(photo2, "92e8b5655d54a857141e20b4796be2070a8a47fc9c2c4fa6139142afe9eeb5c3") \
    EACH(photo1, "843006daf94b9f192f298d9819f71cbeb135c42f200c824d1fbf9a499bb5cd90") \
    EACH(bayes2, "dc3b306a6ffe9b775f5eb3c503f7144d1c3c4038d12d8910dfcf6231cd8ec3b6") \
    EACH(bayes1, "823d6ebb5269c58237b0e7becb4134d0ad5d12764df390bcb29c4c3b4f1c5226") \
    EACH(exact1, "cf12753d03b7893258c1498578c323ac305067dfeb051b9d98f3be19b0540686") \
    EACH(siren, "c3b2d4132d1145e98fb3aa1b35bcfef5096036dcd84a12692871e059810edf25")

#ifdef __APPLE__
#define SYMBOL(name) "_" #name
#define CONSTANTS ".const_data"
#else
#define SYMBOL(name) #name
#define CONSTANTS ".section .rodata"
#endif

#define INCLUDE(name, hash)                                                                    \
    __asm__(CONSTANTS                                                                          \
            "\n" SYMBOL(start_of_##name) ":\n.incbin \"" PRIORS "/" #name                      \
                                         ".safetensors\"\n" SYMBOL(end_of_##name) ":\n.text"); \
    extern const uint8_t start_of_##name[], end_of_##name[];
SHIPPED(INCLUDE)
#define LIST(name, hash) {hash, start_of_##name, end_of_##name},
#else
#define SHIPPED(EACH)
#endif

bool shipped_prior(int number, uint8_t hash[HASH_BYTES], Bytes *file) {
    static const struct {
        const char *digits;
        const uint8_t *start, *end;
    } priors[] = {SHIPPED(LIST){0}};
    const char *digits = priors[number].digits;
    for (int n = 0; digits && n < 2 * HASH_BYTES; n++) {
        hash[n / 2] = (uint8_t)((n % 2 ? hash[n / 2] << 4 : 0) |
                                (digits[n] > '9' ? digits[n] - 'a' + 10 : digits[n] - '0'));
    }
    *file = (Bytes){priors[number].start,
                    (size_t)((uintptr_t)priors[number].end - (uintptr_t)priors[number].start)};
    return digits;
}
