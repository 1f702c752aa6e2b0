__attribute__((objc_root_class))
@interface Counter
- (int)after:(int)count;
@end

@implementation Counter
- (int)after:(int)count { return count + 1; }
@end
