import java.io.File;
import java.nio.ByteBuffer;
import java.nio.file.Files;

// java Chain WORK MILLISECONDS does one kind of work below main;outer;middle, in Java 8's language.
public class Chain {
  static volatile long sink;

  static long inner(long total) {
    for (long i = 0; i < 20000; i++) total = total * 31 + i; // The hot line.
    return total;
  }

  // Three classes at one call site keep the calls real, so most samples fall in entries and exits.
  interface Step {
    long take(long value);
  }
  static class First implements Step {
    public long take(long value) { return STEPS[(int) value & 1 | 2].take(value + 1) + 1; }
  }
  static class Second implements Step {
    public long take(long value) { return value * 3; }
  }
  static class Third implements Step {
    public long take(long value) { return value + 5; }
  }
  static final Step[] STEPS = {new First(), new First(), new Second(), new Third()};

  static void calls() {
    long total = 0;
    for (int i = 0; i < 2000; i++) total += STEPS[i & 3].take(i);
    sink = total;
  }

  static final byte[] FROM = new byte[1 << 20];
  static final byte[] TO = new byte[1 << 20];

  static void copy() { System.arraycopy(FROM, 0, TO, 0, FROM.length); }

  static native void intoC();

  static void fromC() { sink = inner(sink); }

  static void touch() {
    ByteBuffer.allocateDirect(8 << 20);
    sleep(20);
  }

  static void nap() { sleep(5); }

  static void sleep(long milliseconds) {
    try {
      Thread.sleep(milliseconds);
    } catch (InterruptedException interruption) {
      throw new AssertionError(interruption);
    }
  }

  // Compiled code assumes that Base has no subclass. Loading one deoptimises `assume` while it is
  // on the stack, and its callee then works on for a long time.
  static class Base {
    long number() { return 1; }
  }
  static class Late extends Base {
    long number() { return 2; }
  }
  static Base base = new Base();

  static long assume(long until) throws Exception {
    return base.number() + betray(until); // The deoptimised line.
  }

  static long betray(long until) throws Exception {
    if (until == 0) return 0;
    base = (Base) Class.forName("Chain$Late").getDeclaredConstructor().newInstance();
    while (System.nanoTime() < until) sink = inner(sink);
    return 1;
  }

  static void deoptimise(long until) throws Exception {
    for (int i = 0; i < 100000; i++) sink = assume(0);
    sink = assume(until);
  }

  // Two classes take turns at being loaded, compiled and unloaded, so they reuse each other's memory.
  public static class Day implements Runnable {
    public void run() { for (int i = 0; i < 20000; i++) spin(); }
    long total;
    void spin() { for (int i = 0; i < 500; i++) total = total * 31 + i; }
  }
  public static class Eve implements Runnable {
    public void run() { for (int i = 0; i < 20000; i++) spin(); }
    long total;
    void spin() { for (int i = 0; i < 500; i++) total = total * 31 + i; }
  }
  static class Loader extends ClassLoader {
    Runnable make(String name) throws Exception {
      final byte[] bytes = Files.readAllBytes(new File(name + ".class").toPath());
      return (Runnable) defineClass(name, bytes, 0, bytes.length).getConstructor().newInstance();
    }
  }

  static void byDay() throws Exception { new Loader().make("Chain$Day").run(); }

  static void byEve() throws Exception { new Loader().make("Chain$Eve").run(); }

  static void unload() throws Exception {
    byDay();
    System.gc();
    byEve();
    System.gc();
  }

  static void middle(String work, long until) throws Exception {
    switch (work) {
      case "spin": sink = inner(sink); break;
      case "calls": calls(); break;
      case "copy": copy(); break;
      case "jni": intoC(); break;
      case "touch": touch(); break;
      case "nap": nap(); break;
      case "sleep": sleep(99000); break;
      case "deoptimise": deoptimise(until); break;
      case "unload": unload(); break;
      default: throw new IllegalArgumentException(work);
    }
  }

  static void outer(String work, long until) throws Exception { middle(work, until); }

  public static void main(String[] arguments) throws Exception {
    if (arguments[0].equals("jni")) System.load(new File("libchain.so").getAbsolutePath());
    new File("ready").createNewFile();
    final long until = System.nanoTime() + Long.parseLong(arguments[1]) * 1000000;
    while (System.nanoTime() < until) outer(arguments[0], until);
  }
}
