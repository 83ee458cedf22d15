/* An EGL driver that crashes as it is loaded. */
__attribute__((constructor)) static void crash(void)
{
    __builtin_trap();
}
