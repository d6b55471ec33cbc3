// bcc includes this file, and our programs need nothing from it.
