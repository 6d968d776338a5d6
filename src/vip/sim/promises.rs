//! Tests the rules of beats and promises that random histories seldom reach.
