/* Stands in for base/log.c: messages are formatted, which checks their arguments, and dropped. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

void log_message(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
}
