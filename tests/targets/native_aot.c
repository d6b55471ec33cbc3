// Has the marks by which a Native AOT program is known, since the SDK alone cannot build a real one.
#include <stdio.h>

static volatile long sink;

__attribute__((section("__managedcode"), noinline)) void App_Demo_Busy__Spin(void)
{
    for (long i = 0; i < 300000000; i++)
        sink += i;
}

int main(void)
{
    char order[64];
    setlinebuf(stdout);
    puts("ready");
    while (fgets(order, sizeof order, stdin)) {
        App_Demo_Busy__Spin();
        puts("done");
    }
}
