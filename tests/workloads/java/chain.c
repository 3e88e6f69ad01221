// The native half of Chain.java: it works for a while, and then calls back into Java.
#include <jni.h>

static __attribute__((noinline)) void work_in_c(void) {
  for (volatile int i = 0; i < 20000; i++) continue;
}

JNIEXPORT void JNICALL Java_Chain_intoC(JNIEnv* java, jclass chain) {
  work_in_c();
  (*java)->CallStaticVoidMethod(java, chain,
                                (*java)->GetStaticMethodID(java, chain, "fromC", "()V"));
}
