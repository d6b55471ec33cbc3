#pragma once

// bcc sizes rings with it, and then makes them, so it must suit every kernel.
#define PAGE_SIZE 65536UL
