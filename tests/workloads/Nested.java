public class Nested {
  static volatile long sink;

  static void inner() {
    long total = 0;
    for (int i = 0; i < 200000; i++) total = total * 31 + i;
    sink = total;
  }

  public static void main(String[] arguments) {
    for (int i = 0; i < 15000; i++) inner();
  }
}
